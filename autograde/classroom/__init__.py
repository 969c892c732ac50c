"""Plug-ins that let the stock nbgrader commands run a TensorCraft class."""

_STOCK = "nbgrader.preprocessors"

# A class's nbgrader_config.json, so these names are stored. They are not set in nbgrader_config.py: nbgrader passes
# over that file if it has an error, and would then run the students' Python.
PLUG_INS = {
    "GenerateAssignment": {
        "preprocessors": [
            *(f"{_STOCK}.{name}" for name in ("IncludeHeaderFooter", "LockCells")),
            f"{__name__}.release.RemoveAnswers",
            *(f"{_STOCK}.{name}" for name in ("ClearOutput", "CheckCellMetadata", "ComputeChecksums", "SaveCells")),
            *(f"{_STOCK}.{name}" for name in ("ClearHiddenTests", "ClearMarkScheme", "ComputeChecksums")),
            f"{_STOCK}.CheckCellMetadata",
        ]
    },
    "Autograde": {"exporter_class": f"{__name__}.batch.HandOver"},
    "GenerateFeedback": {"force": True},  # or a page would keep the marks from before a regrade
    "ExchangeFactory": {
        "collect": f"{__name__}.collect.CollectSafely",
        "release_feedback": f"{__name__}.feedback.ReleaseUnderEveryName",
    },
    "ExportApp": {"plugin_class": f"{__name__}.export.ExportWithPending"},
}
