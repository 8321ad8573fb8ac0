# Tape, optimise and sdreport. Compiling is not timed.
source("common.R")
suppressPackageStartupMessages(library(TMB))

setwd(input$build)
if (!file.exists(dynlib("fields"))) compile("fields.cpp", flags = "-O3", framework = "TMBad", openmp = TRUE)
dyn.load(dynlib("fields"))
invisible(openmp(input$threads, autopar = input$threads > 1, DLL = "fields"))

sparse <- function(given) Matrix::sparseMatrix(given$i, given$j, x = given$x, dims = given$dims, index1 = FALSE)
data <- input$data
data[c("projector", "stiffness")] <- lapply(data[c("projector", "stiffness")], sparse)
data$group <- as.integer(data$group)
nodes <- length(data$mass)
groups <- length(unique(data$group))
start <- list(
  beta = numeric(ncol(data$occupancy)), alpha = numeric(ncol(data$detection)),
  field = matrix(0, nodes, ncol(data$projector) / nodes), effect = numeric(groups),
  log_range = rep(log(100), input$fields), log_sigma = numeric(input$fields),
  correlation = rep(0.3, input$autoregressive), log_effect_sigma = rep(-1, groups > 0)
)
# With the coefficients among the random effects, the outer search is over the hyperparameters alone.
random <- c("beta", "alpha", "field", if (groups) "effect")

timed <- best_of(function() {
  model <- MakeADFun(data, start, random = random, DLL = "fields", silent = TRUE)
  optimum <- nlminb(model$par, model$fn, model$gr)
  report <- sdreport(model, optimum$par)
  stopifnot(optimum$convergence == 0, report$pdHess)
  as.list(report, "Estimate")
})
answer(packageVersion("TMB"), timed$seconds, with(timed$result, c(
  occupancy = beta[1], detection = alpha[1], range = exp(log_range[1]), sigma = exp(log_sigma[1]),
  rho = tanh(correlation)
)))
