"""`evalgate cases` with no file: the cases of a configured suite."""

from evalgate.commands.outputs import only_suite
from evalgate.datasets.loading import Dataset
from evalgate.progress import Progress
from evalgate.repo.loaded_suite import load_suite
from evalgate.repo.tree import Tree
from evalgate.runners.suite_dataset import dataset_of


def cases_of_suite(tree: Tree, name: str | None, progress: Progress) -> Dataset:
    name = only_suite(tree, name)
    settings = tree.project.config.suites[name]
    if settings.runner:
        return Dataset(tuple(load_suite(tree, name, progress).cases), (), {}, ())
    dataset = dataset_of(settings, tree.project.folder)
    for warning in dataset.warnings:
        progress.warn(warning)
    return dataset
