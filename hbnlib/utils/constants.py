"""The constants that can change the default learner's graph, grouped by stage, each with its reason.

Penalties, gains and tolerances of scores are in nats. CPD is a conditional probability distribution.
"""

import numpy as np

# --- Subsample sizes, which bound the time ---

# The rows that are searched, by every stage except tabu search and hill climbing.
MAX_SEARCH_ROWS = 40_000
# The rows that decide the kind of table: whether it is linear, has informative state orders, or has mixtures.
MAX_DETECTION_ROWS = 10_000
# The rows for a model selection that is repeated many times: of lags, of a series' CPDs, and in each round of
# imputation. They detect a partial correlation of 0.07. With more rows, the perturbation budget shrinks in proportion.
MAX_SELECTION_ROWS = 5000
# Weighted rows are expanded to at most about this many rows for imputation, to bound memory.
MAX_EXPANDED_ROWS = 1_000_000

# --- Limits that several stages share ---

# With more columns, the Gram matrices of the CPDs would take longer than a complete search with the surrogate score.
MAX_REFINEMENT_COLUMNS = 1000
# Targets of interventions x columns x rows. The CPDs of each target need their own features, up to 100 bytes per cell.
MAX_REFINEMENT_TARGET_CELLS = 20_000_000
# A Gram matrix of this many features takes about a second, so a table with many columns gets fewer knots and lags.
MAX_GRAM_FEATURES = 2000
# Limits overfitting: the rows per spline term, per selected lag, and per member of a family that is being imputed.
MIN_ROWS_PER_TERM = 10
# The probability that a test rejects normality, linearity or the independence of rows by chance.
SIGNIFICANCE_LEVEL = 1e-3
# The proportion of ordered columns, or of significant mixtures, that makes a table one of that kind. A discrete table
# then tries CPDs, which take ten times as long as counts, and borderline mixtures are accepted.
MIN_COLUMN_PROPORTION = 0.25
# The variables that one perturbation moves, or the arcs that it reverses; few keep it local and cheap to undo.
MAX_PERTURBATION_SIZE = 10

# --- Time series: detection of autocorrelation and selection of lags ---

# Covers a year of monthly data, or an hour of 5-minute data.
MAX_AUTOMATIC_LAG = 12
# Quantile bins of the G-test: robust to outliers, and enough to detect a U-shaped effect.
LAG_TEST_BIN_COUNT = 3
# Bounds the time of the G-test, which is quadratic in the number of columns.
LAG_TEST_MAX_COLUMNS = 100
# Bounds the steps of forward selection for one column.
MAX_LAGS_PER_COLUMN = 8
# Added to the arc penalty, because an autocorrelated parent gains more by chance than one with independent rows.
SERIES_ARC_PENALTY = 2.0

# --- Clusters of dependent rows ---

# Bounds the time of the analysis of variance that detects an identifier.
MAX_CLUSTER_TEST_COLUMNS = 100
# With fewer rows per value, most rows are independent.
MIN_MEAN_CLUSTER_SIZE = 1.5
# Kish's effective number of groups. With fewer, one value dominates, as in a column of countries of birth.
MIN_EFFECTIVE_CLUSTERS = 5
# The same, for a column with neither an identifier's name nor serial codes.
MIN_ARBITRARY_CODES = 30
# In a large table, a smaller correlation is significant for most variables with many values.
MIN_INTRACLASS_CORRELATION = 0.01
# Von Neumann's ratio of the group means is 2 if their order is arbitrary, and under 0.4 for a trend or a single step.
MIN_VON_NEUMANN_RATIO = 0.7
# About the probability that a column that is independent of all others keeps an edge, by Bonferroni's correction.
CLUSTER_SIGNIFICANCE_LEVEL = 0.02
# Multiplies the p-value of the test for any dependence, so that the test for a monotone one gets most of the level.
NONLINEAR_TEST_FACTOR = 4
# Below this, the clusters hardly inflate an arc's evidence, and the method's own criterion decides.
MIN_DESIGN_EFFECT = 1.1
# The searches that may add edges. Each would replace the forbidden edges by others that mostly fail too.
MAX_CLUSTER_SEARCHES = 3

# --- Score of discrete families ---

# The pseudocount per state under each of four priors, from nearly deterministic to nearly independent of the parents.
# The last prior distributes its total in proportion to the child's marginal distribution.
DIRICHLET_PSEUDOCOUNTS = np.array([1 / 32, 1 / 4, 1, 8])
# Per parent configuration. The marginal likelihood ignores unobserved ones, which favors parents with rare states.
CONFIGURATION_PENALTY = 0.2
# Added to CONFIGURATION_PENALTY at one configuration per row, where a family could memorize duplicate rows.
SPARSE_TABLE_PENALTY = 3.0

# --- Linear surrogate score ---

# Bounds the indicator features of a discrete column; rarer states are pooled with the reference level. It also bounds
# the configurations of the neighbors that group the rows in mixture detection.
MAX_INDICATORS = 31
# Added to the diagonal of the correlation matrix, so that an exactly collinear column has a finite score.
RIDGE = 1e-6

# --- Score of CPDs ---

# Per parent. A family selects the best of several transforms, dispersion models and noise distributions, which raises
# an irrelevant parent's chance gain. 1.2 and 2.4 removed about as many errors, on published and on generated tables.
MODEL_SELECTION_PENALTY = 1.2
# Knots at these quantiles are about evenly spaced in a normal column.
SPLINE_KNOT_QUANTILES = (0, 0.07, 0.19, 0.34, 0.5, 0.66, 0.81, 0.93, 1)
# The proportion of the variance of normal scores that ties may remove, as rounding to 0.6 standard deviations does.
MAX_TIE_VARIANCE_LOSS = 0.03
# An interaction term with more design columns rarely gains more than the penalty of its parameters.
MAX_INTERACTION_WIDTH = 16
# A point mass with a smaller proportion of the rows barely affects results, and leaves its logit too few rows.
MIN_POINT_MASS_PROPORTION = 0.05
# Bounds the time of a Newton step, which is quadratic in the number of coefficients for each row.
MAX_GLM_COEFFICIENTS = 100
# With more states, or more than MAX_GLM_COEFFICIENTS, linear discriminant analysis replaces the multinomial logit.
MAX_LOGIT_STATES = 8
# The precision of the normal prior on each GLM coefficient, which keeps it finite under perfect separation.
COEFFICIENT_PRIOR_PRECISION = 0.05
# Newton's method stops below this predicted gain, where the quadratic approximation errs by a fraction of a nat.
NEWTON_GAIN_TOLERANCE = 3.0
# The ordered probit merges values whose normal scores are closer than this, which loses 0.2% of the variance.
PROBIT_LEVEL_WIDTH = 0.15

# --- Order-based search ---

# Candidate parents per variable in the first round; each later round adds half as many. With at most this many
# variables, it is cheap to continue the lookahead after a loss of any size.
ORDER_CANDIDATE_COUNT = 12
# Replaces ORDER_CANDIDATE_COUNT for linear scores, which are cheap, and where collinear columns displace true parents.
ORDER_LINEAR_CANDIDATE_COUNT = 20
# Perturbations end at this multiple of `patience` per variable, since a dense graph keeps making negligible gains.
ORDER_MAX_PATIENCE_RESETS = 2
# Large families are expensive to score, so the number of parents starts limited and is raised when a child reaches it.
ORDER_INITIAL_PARENT_LIMIT = 3
# Parents that are added without an improvement, to find parents that are informative only jointly.
ORDER_LOOKAHEAD_DEPTH = 2

# --- Refinement with the score of CPDs ---

# Per column, and per unit of `patience` for perturbations: the total size of the families that are fitted. A sparse
# graph converges within it; a dense one would continue with negligible gains.
REFINEMENT_BUDGET = 1600
# Smaller score differences are rounding error, because scores are summed in single precision.
REFINEMENT_TOLERANCE = 1e-2
# Fits are expensive, so each step fits only this many additions, in order of estimated gain.
REFINEMENT_CANDIDATE_COUNT = 3

# --- Context-specific parents ---

# The full CPT is fitted, so its loss is limited to this multiple of the context's gain. Arcs that lost more were mostly
# proxies for a parent whose many states made its penalty too large.
CONTEXT_MAX_LOSS_RATIO = 2.0

# --- Detection of Gaussian mixtures ---

# Histogram bins; the cost of EM is proportional to bins times groups.
MIXTURE_DETECTION_BINS = 60
# A mixture with more components approximates a smooth density, not a discrete latent variable.
MAX_LATENT_STATES = 8
# More components than this can fit any density, so they must reach STRICT_COMPONENT_SEPARATION.
MAX_OVERLAPPING_COMPONENTS = 4
# In standard deviations. Closer components only reshape a unimodal density.
MIN_COMPONENT_SEPARATION = 1.75
# Required where few columns are mixtures, since a skewed column can exceed MIN_COMPONENT_SEPARATION.
STRICT_COMPONENT_SEPARATION = 2.4
# Components this far apart are accepted even if a location shift of the ranks fits as well.
DECISIVE_COMPONENT_SEPARATION = 3.0
# Per row: how far the BIC of a borderline column's mixture may be below that of the location shift.
MIXTURE_BIC_TOLERANCE = 0.01

# --- Structural EM and imputation ---

# Stochastic EM can keep changing weak edges indefinitely.
MAX_EM_ROUNDS = 8
# Gibbs sweeps between two searches; 5 gave more errors with overlapping components, and 30 no fewer.
SWEEPS_PER_ROUND = 10
# A CPD is first fitted to complete rows, so it needs little burn-in, and its sweeps are expensive.
MAX_CPD_SWEEPS = 4
# Per row, added to the arc penalty in the first rounds. The initial imputations ignore the graph and so induce false
# arcs, which later imputations would preserve.
BURN_IN_ARC_PENALTIES = (0.004, 0.002, 0.001)
# Proposals per missing value: enough that one is plausible even if its children explain 99% of its variance.
IMPUTATION_PROPOSAL_COUNT = 16
