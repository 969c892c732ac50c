"""Plug-ins that let the stock nbgrader commands run a TensorCraft class."""

from typing import Any


def configure(config: Any) -> None:
    """Called from a class's nbgrader_config.py."""
    from nbgrader import preprocessors as stock

    from autograde.classroom import export, grading, rebuild, release

    config.GenerateAssignment.preprocessors = [
        stock.IncludeHeaderFooter,
        stock.LockCells,
        release.RemoveAnswers,
        stock.ClearOutput,
        stock.CheckCellMetadata,
        stock.ComputeChecksums,
        stock.SaveCells,
        stock.ClearMarkScheme,
        stock.ComputeChecksums,
        stock.CheckCellMetadata,
    ]
    # There is no Execute here: nothing that a student wrote is run as Python.
    config.Autograde.sanitize_preprocessors = [rebuild.KeepOnlyAnswers, stock.CheckCellMetadata]
    config.Autograde.autograde_preprocessors = [
        grading.MarkAnswers,
        stock.AssignLatePenalties,
        stock.CheckCellMetadata,
    ]
    config.Autograde.exporter_class = rebuild.ExporterThatTakesABom
    config.ExchangeCollect.update = True  # or a resubmission would be passed over
    config.ExportApp.plugin_class = export.ExportWithPending
