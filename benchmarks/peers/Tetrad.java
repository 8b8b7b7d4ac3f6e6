// java -cp JAR Tetrad.java SEARCH SCORE MAX_REPEATS TIME_BUDGET_SECONDS: times one search of Tetrad 7.6.

import edu.cmu.tetrad.data.*;
import edu.cmu.tetrad.graph.*;
import edu.cmu.tetrad.search.*;
import edu.cmu.tetrad.search.score.*;
import edu.cmu.tetrad.search.test.*;
import java.nio.file.*;
import java.util.*;

public class Tetrad {
    static final double PENALTY_DISCOUNT = 2;
    static final double ALPHA = 0.01;

    public static void main(String[] arguments) throws Exception {
        DataSet table = readTable();
        String version = edu.cmu.tetrad.util.Version.currentViewableVersion().toString();
        Files.writeString(Path.of("started"), version);
        boolean isPag = arguments[0].equals("fcit");
        double spent = 0;
        for (int run = 0; run < Integer.parseInt(arguments[2]) && spent < Double.parseDouble(arguments[3]); run++) {
            long before = System.nanoTime();
            Score score = score(arguments[1], table);
            Graph graph = isPag ? new Fcit(createTest(arguments[1], table), score).search() : search(arguments[0], score);
            double seconds = (System.nanoTime() - before) / 1e9;
            String value = isPag ? formatMarkedEdges(graph) : arcsAsJson(graph);
            String line = "{\"seconds\":" + seconds + ",\"value\":" + value + "}\n";
            Files.writeString(Path.of("runs.jsonl"), line, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
            spent += seconds;
        }
        System.exit(0); // Tetrad's thread pools would keep the process alive
    }

    /** Discrete columns hold state numbers. Tetrad's own reader would guess each column's kind. */
    static DataSet readTable() throws Exception {
        List<String> discrete = Files.readAllLines(Path.of("discrete.txt"));
        List<String[]> lines = Files.readAllLines(Path.of("table.csv")).stream().map(l -> l.split(",", -1)).toList();
        String[] names = lines.get(0);
        List<String[]> rows = lines.subList(1, lines.size());
        List<Node> variables = new ArrayList<>();
        for (int column = 0; column < names.length; column++) {
            if (!discrete.contains(names[column])) {
                variables.add(new ContinuousVariable(names[column]));
                continue;
            }
            int states = 1;
            for (String[] row : rows)
                if (!row[column].isEmpty()) states = Math.max(states, Integer.parseInt(row[column]) + 1);
            variables.add(new DiscreteVariable(names[column], states));
        }
        DataSet table = new BoxDataSet(new MixedDataBox(variables, rows.size()), variables);
        for (int row = 0; row < rows.size(); row++)
            for (int column = 0; column < names.length; column++) {
                String cell = rows.get(row)[column];
                if (variables.get(column) instanceof DiscreteVariable)
                    table.setInt(row, column, cell.isEmpty() ? DiscreteVariable.MISSING_VALUE : Integer.parseInt(cell));
                else table.setDouble(row, column, cell.isEmpty() ? Double.NaN : Double.parseDouble(cell));
            }
        return table;
    }

    static Score score(String name, DataSet table) {
        switch (name) {
            case "bic":
                return new DiscreteBicScore(table);
            case "bdeu":
                BdeuScore bdeu = new BdeuScore(table);
                bdeu.setSamplePrior(10);
                bdeu.setStructurePrior(1);
                return bdeu;
            case "sem":
                SemBicScore linear = new SemBicScore(table, true);
                linear.setPenaltyDiscount(PENALTY_DISCOUNT);
                return linear;
            case "dg":
                DegenerateGaussianScore degenerate = new DegenerateGaussianScore(table, true, 0);
                degenerate.setPenaltyDiscount(PENALTY_DISCOUNT);
                return degenerate;
            case "basis":
                BasisFunctionBicScore basis = new BasisFunctionBicScore(table, 3, 0);
                basis.setPenaltyDiscount(PENALTY_DISCOUNT);
                return basis;
            default:
                throw new IllegalArgumentException("no score named " + name);
        }
    }

    /** The independence test that has the assumptions of the score. */
    static IndependenceTest createTest(String scoreName, DataSet table) {
        IndependenceTest test = switch (scoreName) {
            case "sem" -> new IndTestFisherZ(table, ALPHA);
            case "bdeu" -> new IndTestGSquare(table, ALPHA);
            case "basis" -> new IndTestBasisFunctionLrt(table, 3, 0);
            default -> throw new IllegalArgumentException("no test for the score " + scoreName);
        };
        test.setAlpha(ALPHA);
        return test;
    }

    /** A JSON array with the two nodes and the two marks of each edge. */
    static String formatMarkedEdges(Graph graph) {
        StringJoiner rows = new StringJoiner(",", "[", "]");
        for (Edge edge : graph.getEdges()) {
            String marks = (edge.getEndpoint1().name() + "\",\"" + edge.getEndpoint2().name()).toLowerCase(Locale.ROOT);
            rows.add("[\"" + edge.getNode1() + "\",\"" + edge.getNode2() + "\",\"" + marks + "\"]");
        }
        return rows.toString();
    }

    static Graph search(String name, Score score) throws Exception {
        switch (name) {
            case "boss":
                Boss boss = new Boss(score);
                boss.setUseBes(true);
                PermutationSearch orders = new PermutationSearch(boss);
                orders.setSeed(1);
                return orders.search();
            case "fges":
                Fges fges = new Fges(score);
                fges.setNumThreads(1);
                fges.setVerbose(false);
                return fges.search();
            default:
                throw new IllegalArgumentException("no search named " + name);
        }
    }

    static String arcsAsJson(Graph graph) {
        StringJoiner arcs = new StringJoiner(",", "[", "]");
        for (Edge edge : graph.getEdges())
            for (Node from : List.of(edge.getNode1(), edge.getNode2()))
                if (!edge.pointsTowards(from)) arcs.add("[\"" + from + "\",\"" + edge.getDistalNode(from) + "\"]");
        return arcs.toString();
    }
}
