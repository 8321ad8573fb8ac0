# A chain on each core. The time is that of compiling, adapting and burning in, plus the share of the sampling that
# gives the worst parameter the wanted effective size.
source("common.R")
suppressPackageStartupMessages(library(rjags))

code <- "model {
  for (k in 1:terms) {
    beta[k] ~ dlogis(0, 1)
    alpha[k] ~ dlogis(0, 1)
  }
  memory ~ dlogis(0, 1)
  for (i in 1:sites) {
    habitat[i] <- inprod(x[i, ], beta)
    p[i] <- ilogit(inprod(x[i, ], alpha))
    psi[i, 1] <- ilogit(habitat[i])
    psi[i, 2] <- ilogit(habitat[i] + memory)
    z[i, 1] ~ dbern(psi[i, 1])
    for (t in 2:seasons) { z[i, t] ~ dbern(psi[i, 1 + z[i, t - 1]]) }
    for (t in 1:seasons) { y[i, t] ~ dbin(z[i, t] * p[i], trials[i, t]) }
  }
}"
# States that are known are given as data, so that they are not sampled.
data <- with(input$data, list(
  x = x, y = y, trials = trials, z = ifelse(y > 0, 1, NA), terms = ncol(x), sites = nrow(y), seasons = ncol(y)
))

chain <- function(seed) {
  start <- list(z = ifelse(is.na(data$z), 1, NA), .RNG.name = "base::Mersenne-Twister", .RNG.seed = seed)
  setup <- system.time({
    model <- jags.model(textConnection(code), data, start, n.adapt = 250, quiet = TRUE)
    update(model, 250, progress.bar = "none")
  })
  sampling <- system.time(
    draws <- coda.samples(model, c("beta", "alpha", "memory"), input$iterations, progress.bar = "none")
  )
  list(setup = setup[["elapsed"]], sampling = sampling[["elapsed"]], draws = draws[[1]])
}
cores <- if (.Platform$OS.type == "unix") input$threads else 1
chains <- parallel::mclapply(seq_len(cores), chain, mc.cores = cores)
draws <- as.mcmc.list(lapply(chains, `[[`, "draws"))
slowest <- function(stage) max(sapply(chains, `[[`, stage))
effective <- min(effectiveSize(draws))
medians <- apply(as.matrix(draws), 2, median)
answer(
  jags.version(), slowest("setup") + slowest("sampling") * input$effective_size / effective,
  c(occupancy = medians[["beta[1]"]], detection = medians[["alpha[1]"]], autologistic = medians[["memory"]]),
  effective_size = effective, sampling_seconds = slowest("sampling")
)
