"""scikit-learn estimators over jclf's models. docs/estimators.md lists how they differ from scikit-learn's."""

from jclf.estimators.linear import LogisticRegression, Perceptron
from jclf.estimators.neighbours import KNeighborsClassifier
from jclf.estimators.network import MLPClassifier
from jclf.estimators.whole_sweep import SweepClassifier

__all__ = ["KNeighborsClassifier", "LogisticRegression", "MLPClassifier", "Perceptron", "SweepClassifier"]
