# Fit the tables with R's packages, and store their results in r.json. Run it in this folder.
library(survival)
suppressMessages(library(mlogit))

cases <- list()
keep <- function(name, packages, ...) {
  versions <- sapply(packages, function(p) paste(p, packageDescription(p)$Version))
  cases[[name]] <<- list(program = paste(versions, collapse = ", "), ...)
}
# R writes the level b of the factor item as "itemb", and may turn an interaction round.
terms_of <- function(values) {
  terms <- gsub("item|\\(Intercept\\):", "", names(values))
  as.list(setNames(values, sub("(.*):age", "age:\\1", terms)))
}
keep_fit <- function(name, packages, fit, loglik = logLik(fit), covariance = vcov(fit), ...) {
  keep(name, packages, coef = terms_of(c(coef(fit))), std_err = terms_of(sqrt(diag(covariance))),
       log_likelihood = as.numeric(loglik), ...)
}
tight <- coxph.control(eps = 1e-11, toler.chol = 1e-13)

# A ranking is a stratum of Cox's model, in which the better items fail first.
survey <- read.csv("survey.csv")
cox <- function(name, terms, place = survey$rank, placed = place < 5, ...) {
  data <- cbind(survey, place, placed)
  formula <- reformulate(c(terms, "strata(person)"), quote(Surv(place, placed)))
  fit <- do.call(coxph, list(formula, data, control = tight, ...))
  # Cox's weights also multiply the risk sets, which takes the constant w log w from each failure.
  w <- fit$weights[placed]
  keep_fit(name, "survival", fit, logLik(fit) + if (length(w)) sum(w * log(w)) else 0)
}
features <- c("age:size", "size", "price")
survey[letters[2:5]] <- model.matrix(~item, survey)[, -1]
cox("worths", "item")
cox("features", features)
cox("labels", "age:(b + c + d + e) + b + c + d + e + price")
cox("top_2", features, pmin(survey$rank, 3), survey$rank <= 2)
cox("top_3_alone", features, subset = survey$rank <= 3)
cox("counts", features, weights = survey$count, robust = FALSE)
cox("real_counts", features, weights = survey$weight, robust = FALSE)
cox("sampling_weights", features, weights = survey$weight, cluster = survey$person)
cox("robust", features, cluster = survey$person)
cox("clustered", features, cluster = survey$region)
above_last <- survey$tier < ave(survey$tier, survey$person, FUN = max)
cox("efron", features, survey$tier, above_last, ties = "efron")
cox("breslow", features, survey$tier, above_last, ties = "breslow")

# Best and worst: one choice among all, and one among the rest with the signs turned.
design <- model.matrix(~ item + price, survey)[, -1]
rest <- survey$rank > 1
stacked <- data.frame(
  rbind(design, -design[rest, ]), row.names = NULL,
  chosen = c(!rest, survey$rank[rest] == 5), set = c(survey$person, -1 - survey$person[rest])
)
keep_fit("best_worst", "survival",
         clogit(reformulate(c(colnames(design), "strata(set)"), "chosen"), stacked))

# Davidson and Luce: each tier is a choice among the subsets of what is left. A subset has the mean
# of its items' features, and a constant for its size (Firth, Kosmidis and Turner, 2019).
tiers <- split(seq_len(nrow(survey)), survey[c("person", "tier")], drop = TRUE)
sizes <- sort(unique(lengths(tiers)))
subsets <- do.call(rbind, lapply(seq_along(tiers), function(set) {
  tier <- tiers[[set]]
  left <- which(survey$person == survey$person[tier[1]] & survey$tier >= survey$tier[tier[1]])
  do.call(rbind, lapply(sizes[sizes <= length(left)], function(size) {
    t(combn(length(left), size, function(k) {
      c(colMeans(design[left[k], , drop = FALSE]), size == sizes[-1], setequal(left[k], tier), set)
    }))
  }))
}))
columns <- c(colnames(design), paste0("log_tie", sizes[-1]))
subsets <- setNames(data.frame(subsets), c(columns, "chosen", "set"))
keep_fit("davidson_tiers", "survival",
         clogit(reformulate(c(columns, "strata(set)"), "chosen"), subsets))

# Pairs. Half wins are a logistic regression on the scores.
votes <- read.csv("votes.csv")
first <- model.matrix(~ item, list(item = votes$first))[, -1]
second <- model.matrix(~ item, list(item = votes$second))[, -1]
fit <- glm(votes$score ~ . - 1, quasibinomial, data.frame(first - second),
           control = list(epsilon = 1e-13))
keep_fit("half", c("stats", "sandwich"), fit, covariance = sandwich::sandwich(fit),
         sum(votes$score * log(fitted(fit)) + (1 - votes$score) * log(1 - fitted(fit))))
# Davidson's model is log-linear in the three outcomes of a vote.
outcomes <- data.frame(rbind(first, second, (first + second) / 2), row.names = NULL,
                       log_tie2 = rep(c(0, 0, 1), each = nrow(votes)))
happened <- as.numeric(outer(votes$score, c(1, 0, 0.5), "=="))
vote <- gl(nrow(votes), 1, nrow(outcomes))
fit <- gnm::gnm(reformulate(names(outcomes), "happened"), eliminate = vote, family = poisson,
                data = outcomes, tolerance = 1e-10)
keep_fit("davidson_pairs", "gnm", fit, sum(happened * log(fitted(fit))))

# Choices among sets of different sizes.
choices <- read.csv("choices.csv")
indexed <- dfidx(choices, idx = c("task", "item"), choice = "chosen")
fit <- mlogit(chosen ~ price + quality, indexed, tol = 1e-12, ftol = 1e-12)
keep_fit("conditional_logit", "mlogit", fit)
estimates <- setNames(c(coef(fit)), names(terms_of(coef(fit))))
ratios <- sapply(setdiff(names(estimates), "price"), function(name) {
  unlist(car::deltaMethod(estimates, sprintf("-%s / price", name), vcov. = unname(vcov(fit)))[1:2])
})
keep("willingness_to_pay", c("mlogit", "car"),
     wtp = as.list(ratios["Estimate", ]), std_err = as.list(ratios["SE", ]))

# Latent classes by EM, the largest first. The start is a split by age. flexmix counts from 1.
choices[c("person", "task")] <- choices[c("person", "task")] + 1
classes <- function(name, membership) {
  fit <- flexmix::flexmix(
    chosen ~ price + quality | person, choices, cluster = 1 + (choices$age > 0),
    model = flexmix::FLXMRcondlogit(strata = ~task), concomitant = membership,
    control = list(tolerance = 1e-13, iter.max = 1000)
  )
  posterior <- flexmix::posterior(fit)[!duplicated(choices$person), ]
  order <- order(-colMeans(posterior))
  keep(name, "flexmix", coef = unname(t(flexmix::parameters(fit))[order, ]),
       posterior = posterior[, order[1]], log_likelihood = fit@logLik)
}
classes("classes", flexmix::FLXPconstant())
classes("classes_by_age", flexmix::FLXPmultinom(~age))

# Sammon's stress is SMACOF's with the weights 1 / dissimilarity. NA leaves a pair out.
points <- as.matrix(read.csv("points.csv"))
map <- function(name, delta) {
  fit <- MASS::sammon(as.dist(delta), points[, 1:2], niter = 10000, tol = 1e-15, trace = FALSE)
  keep(name, "MASS", distances = c(dist(fit$points)), stress = fit$stress)
}
delta <- points[, -(1:2)]
map("sammon", delta)
map("sammon_with_gaps", replace(delta, abs(row(delta) - col(delta)) == 3, NA))

stored <- list(command = "Rscript fit_in_r.R", language = R.version.string, cases = cases)
jsonlite::write_json(stored, "r.json", auto_unbox = TRUE, digits = 9, pretty = TRUE)
