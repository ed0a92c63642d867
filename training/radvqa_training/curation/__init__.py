"""Steps that change the training set: KL expansion, hard-sample removal and materialised mixup."""
