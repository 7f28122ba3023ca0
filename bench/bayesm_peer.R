# Hierarchical Bayes by bayesm. Rscript bayesm_peer.R TRAIN.csv TEST.csv OUT.csv writes each test row's
# probability, averaged over the posterior draws of its person's tastes.
paths <- commandArgs(trailingOnly = TRUE)
train <- read.csv(paths[1])
test <- read.csv(paths[2])
features <- setdiff(names(train), c("id", "task", "alt", "choice"))
people <- lapply(split(train, train$id), function(rows) {
  list(y = rows$alt[rows$choice == 1], X = as.matrix(rows[features]))
})
set.seed(0)
fit <- bayesm::rhierMnlRwMixture(
  Data = list(p = 5, lgtdata = unname(people)), Prior = list(ncomp = 1),
  Mcmc = list(R = 20000, keep = 20, nprint = 0)
)
for (rows in split(seq_len(nrow(test)), list(test$id, test$task))) {
  tastes <- fit$betadraw[match(test$id[rows[1]], names(people)), , 501:1000]
  worths <- exp(as.matrix(test[rows, features]) %*% tastes)
  test$chance[rows] <- rowMeans(sweep(worths, 2, colSums(worths), "/"))
}
write.csv(test, paths[3], row.names = FALSE)
