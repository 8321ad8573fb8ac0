# occu() for one season and colext() for several, with standard errors. Building the data frame is not timed.
source("common.R")
suppressPackageStartupMessages(library(unmarked))

formulas <- lapply(input$formulas, function(terms) as.formula(paste("~", terms)))
sites <- as.data.frame(input$sites)
visits <- as.data.frame(input$visits)
y <- matrix(visits$y, nrow(sites), byrow = TRUE)
visits$y <- NULL

if (input$seasons == 1) {
  frame <- unmarkedFrameOccu(y, sites, visits)
  both <- as.formula(paste("~", input$formulas$detection, "~", input$formulas$occupancy))
  timed <- best_of(function() occu(both, frame, engine = "C", threads = input$threads))
} else {
  frame <- unmarkedMultFrame(y, sites, visits, numPrimary = input$seasons)
  timed <- best_of(function() with(formulas, colext(occupancy, colonisation, extinction, detection, frame)))
}
fit <- timed$result
stopifnot(fit@opt$convergence == 0)
answer(packageVersion("unmarked"), timed$seconds, c(
  occupancy = coef(fit)[["psi(Int)"]], detection = coef(fit)[["p(Int)"]], log_likelihood = -fit@negLogLike
))
