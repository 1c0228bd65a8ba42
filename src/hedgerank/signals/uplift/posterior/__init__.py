"""The default rule: a Bayesian linear model of the relative uplift, behind a sequential test.

basis        the terms that the uplift is linear in, and `selection` chooses them
baseline     the reward that is expected whatever the arm, predicted before each row is learned
outcomes     what each row's rewards say about the effect
sums         those statements added up, day by day
inference    from the sums to a posterior, and `gate` to whether to act on it
predictor    the posterior in the form that scores rows fast
learner      all of these together
summary      what `inspect` reports
"""
