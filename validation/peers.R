# One timed fit by an R peer, at its default settings. The argument is a JSON file that
# validation/peers.py writes; the seconds and the deviance go to standard output.
job <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE)[1])
ratings <- read.csv(job$file)
for (column in job$columns) ratings[[column]] <- factor(ratings[[column]])
if (job$program == "ordinal") ratings$y <- ordered(ratings$y)
formula <- as.formula(job$formula)
suppressMessages(library(job$program, character.only = TRUE))

gaussian_scores <- job$link == "identity"
seconds <- system.time(fit <- switch(job$program,
  lme4 = if (gaussian_scores) lmer(formula, ratings) else glmer(formula, ratings, binomial(job$link)),
  glmmTMB = glmmTMB(formula, ratings,
    family = if (gaussian_scores) gaussian() else binomial(job$link), REML = gaussian_scores
  ),
  ordinal = clmm(formula, data = ratings, link = job$link)
))[["elapsed"]]
objective <- if (job$program == "glmmTMB") fit$fit$objective else -as.numeric(logLik(fit))
cat(sprintf("%.4f %.6f\n", seconds, 2 * objective))
