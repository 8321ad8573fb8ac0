# Each peer's script is run by ../peers.py as: Rscript SCRIPT INPUT.json OUTPUT.json
files <- commandArgs(trailingOnly = TRUE)
input <- jsonlite::read_json(files[1], simplifyVector = TRUE)

# The fastest of several calls, by the rule of best_of() in ../timing.py.
best_of <- function(work) {
  times <- c()
  while (length(times) < input$repeats && sum(times) < input$patience) {
    times <- c(times, system.time(result <- work())[["elapsed"]])
  }
  list(seconds = min(times), result = result)
}

answer <- function(version, seconds, estimates, ...) {
  reply <- list(version = as.character(version), seconds = seconds, estimates = as.list(estimates), ...)
  jsonlite::write_json(reply, files[2], auto_unbox = TRUE, digits = NA)
}
