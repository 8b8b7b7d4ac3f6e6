# Rscript bnlearn.R TASK MAX_REPEATS TIME_BUDGET_SECONDS [NAME=VALUE]...: times one task of bnlearn.
if (!suppressMessages(require(bnlearn, quietly = TRUE))) {
  writeLines("this R has no bnlearn", "absent")
  quit()
}

arcs_as_json <- function(graph) {
  found <- arcs(graph)
  sprintf("[%s]", paste(sprintf('["%s","%s"]', found[, "from"], found[, "to"]), collapse = ","))
}

# A task: `call` is timed, and `json` turns its value into text.
learning <- function(call) list(call = call, json = arcs_as_json)
timed <- function(call) list(call = call, json = function(value) "null")
names_in <- function(text) strsplit(if (is.na(text)) "" else text, ",")[[1]]

tasks <- list(
  "hc" = learning(function(table) hc(table)),
  "tabu" = learning(function(table) tabu(table)),
  "pc-stable" = learning(function(table) pc.stable(table)),
  "mmhc" = learning(function(table) mmhc(table)),
  "chow-liu" = learning(function(table) chow.liu(table)),
  "tabu-binned" = learning(function(table) tabu(discretize(table, method = "quantile", breaks = 3))),
  "structural-em" = learning(function(table) structural.em(table, maximize = "tabu")),
  "read" = timed(function(table) read.csv("table.csv", stringsAsFactors = TRUE)),
  "discretize" = timed(function(table) discretize(table, method = "quantile", breaks = 10)),
  "test" = timed(function(table, a, b, given) ci.test(a, b, names_in(given), data = table)),
  "score" = timed(function(table, dag) score(dag, table)),
  "fit" = timed(function(table, dag) bn.fit(dag, table, method = "bayes")),
  "class" = timed(function(dag) cpdag(dag)),
  "extend" = timed(function(pattern) cextend(pattern)),
  "compare" = timed(function(thinner, dag) shd(thinner, dag)),
  "dsep" = timed(function(dag, a, b, given) dsep(dag, a, b, names_in(given))),
  "sample" = timed(function(network, rows) rbn(network, rows)),
  "log-likelihood" = timed(function(table, network) logLik(network, table)),
  "fit-linear" = timed(function(table, dag) bn.fit(dag, table)),
  "sample-linear" = timed(function(fitted, rows) rbn(fitted, rows)),
  "log-likelihood-linear" = timed(function(table, fitted) logLik(fitted, table)),
  "predict-linear" = list(
    call = function(table, fitted, target) predict(fitted, target, table, method = "bayes-lw"),
    json = function(values) sprintf("[%s]", paste(values, collapse = ","))
  ),
  "save" = timed(function(network) write.bif("saved.bif", network)),
  "load" = timed(function(path) read.bif(path)),
  "estimate" = timed(function(network, target, evidence) {
    seen <- strsplit(names_in(evidence), ":")
    states <- setNames(lapply(seen, `[`, 2), sapply(seen, `[`, 1))
    cpdist(network, nodes = target, evidence = states, method = "lw", n = 100000)
  }),
  "bootstrap" = list(
    call = function(table, resamples = 200) boot.strength(table, R = resamples, algorithm = "hc"),
    json = function(edges) {
      rows <- sprintf('["%s","%s",%g,%g]', edges$from, edges$to, edges$strength, edges$direction)
      sprintf("[%s]", paste(rows, collapse = ","))
    }
  )
)

read_table <- function() {
  discrete <- readLines("discrete.txt")
  columns <- names(read.csv("table.csv", nrows = 1, check.names = FALSE))
  kinds <- ifelse(columns %in% discrete, "factor", "numeric")
  table <- read.csv("table.csv", check.names = FALSE, colClasses = kinds, na.strings = "")
  Filter(function(column) !is.factor(column) || nlevels(column) > 1, table) # bnlearn refuses a constant factor
}

arguments <- commandArgs(trailingOnly = TRUE)
task <- tasks[[arguments[1]]]
if (is.null(task)) stop("no task named ", arguments[1])
pairs <- arguments[-(1:3)]
inputs <- setNames(lapply(sub("^[^=]*=", "", pairs), type.convert, as.is = TRUE), sub("=.*", "", pairs))
if (file.exists("table.csv")) inputs$table <- read_table()

# What a task takes besides is made here, off the clock.
wanted <- names(formals(task$call))
if (!is.null(inputs$arcs)) {
  listed <- as.matrix(read.table(inputs$arcs))
  inputs$dag <- inputs$thinner <- empty.graph(union(names(inputs$table), listed))
  arcs(inputs$dag) <- listed
  arcs(inputs$thinner) <- listed[c(FALSE, TRUE), , drop = FALSE]
  inputs$pattern <- cpdag(inputs$dag)
}
if ("fitted" %in% wanted) inputs$fitted <- bn.fit(inputs$dag, inputs$table)
if ("network" %in% wanted) {
  inputs$network <- read.bif(inputs$path)
  for (name in names(inputs$table)) {
    inputs$table[[name]] <- factor(inputs$table[[name]], dimnames(inputs$network[[name]]$prob)[[1]])
  }
}
inputs <- inputs[names(inputs) %in% wanted]

writeLines(as.character(packageVersion("bnlearn")), "started")
spent <- 0
for (attempt in seq_len(as.integer(arguments[2]))) {
  set.seed(0)
  before <- Sys.time()
  # Passed by name: a table pasted into the call would be deparsed wherever bnlearn looks at its own call.
  value <- suppressWarnings(do.call(task$call, sapply(names(inputs), as.name), envir = list2env(inputs)))
  seconds <- as.numeric(Sys.time() - before, units = "secs")
  cat(sprintf('{"seconds":%.6f,"value":%s}\n', seconds, task$json(value)), file = "runs.jsonl", append = TRUE)
  spent <- spent + seconds
  if (spent >= as.numeric(arguments[3])) break
}
