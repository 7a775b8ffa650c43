"""Every flag: what it means, what to do about it, and how much it matters."""

from typing import Literal, NamedTuple

# A note leaves the values sound. A doubt concerns the values that carry it. A fault concerns the whole plant.
Severity = Literal["note", "doubt", "fault"]


class Flag(NamedTuple):
    severity: Severity
    sentence: str
    advice: str


FLAGS = {
    # From the reconstruction.
    "empty": Flag("fault", "No plant was found.", "Check for a plant, then the bounds and the calibration."),
    "clipped": Flag("doubt", "The plant leaves the volume or the pictures.", "Treat these sizes as lower limits."),
    "left_out": Flag("note", "A view disagreed with the others and was not used.", "Look at its picture."),
    "moved": Flag("note", "The plant or a camera moved, and this was corrected.", "Run `phytoscan calibrate check`."),
    "blank": Flag("fault", "A stop of the turntable gave no points.", "Check the projector and the exposure."),
    "poor_fit": Flag("fault", "The cloud covers little of the silhouettes.", "Check the calibration and backdrop."),
    "no_overlap": Flag("fault", "No other stop agrees with one of the stops.", "Scan again with more stops."),
    "one_side": Flag("fault", "The stops show the plant from one side only.", "Scan with stops all the way round."),
    "camera_frame": Flag(
        "fault", "The rig has no calibrated table, so z is not up.", "Run `phytoscan calibrate turntable`."
    ),
    "few_views": Flag("fault", "Too few views saw the plant, so its cloud is too fat.", "Use eight views or more."),
    "poor_calibration": Flag("fault", "The rig's calibration was judged poor.", "Calibrate the rig again."),
    # The cloud may not be what it is taken for.
    "not_upright": Flag("fault", "The plant lies on its side or stands on its head.", "Give the right `--up`."),
    "wrong_units": Flag("fault", "No plant of this shape has this size in mm.", "Give the right `--units`."),
    "several_plants": Flag("fault", "The cloud holds several plants; the largest was measured.", "Crop the cloud."),
    "wrong_kind": Flag("fault", "The plant does not grow as its `--kind` does.", "Check `--kind`, or give `plant`."),
    "unlabelled": Flag("doubt", "With no labels, any pot or stick counts as plant.", "Run `phytoscan segment`."),
    "no_stem": Flag("fault", "No stem was found.", "Look at the labels in `phytoscan view`."),
    "no_leaves": Flag("fault", "No leaf was found.", "Look at the labels in `phytoscan view`."),
    "no_panicle": Flag("fault", "No panicle was found.", "Look at the labels in `phytoscan view`."),
    # From a batch, which compares a scan with the run's settings and with the plant's other scans.
    "outdated": Flag("fault", "This was made with other settings than the latest run.", "Run this scan again."),
    "not_redone": Flag("fault", "The latest run failed, so this is an earlier result.", "See the cause, and rerun."),
    "edits_dropped": Flag("fault", "The corrections did not fit the new cloud.", "They are kept in the file named."),
    "relabelled": Flag("note", "The file's numbers were not classes, so a model labelled it.", ""),
    "shrank": Flag("doubt", "The plant is much shorter than in the scan before.", "Check its id and its labels."),
    "jumped": Flag("doubt", "The plant is much taller than before and after.", "Check its id and its labels."),
    "leaf_missing": Flag(
        "doubt", "A leaf that earlier and later scans have was not found.", "Correct it in `phytoscan view`."
    ),
    # Single values.
    "base_hidden": Flag(
        "doubt",
        "The soil is hidden, and the pot's rim stands in for it.",
        "Give `--soil`, or set it in `phytoscan view`.",
    ),
    "bridged": Flag("doubt", "The stem or the leaf is hidden here, and was carried across the gap.", "Check by eye."),
    "unsure_count": Flag(
        "doubt",
        "A leaf may have been missed, split or ranked wrongly here or below.",
        "Correct it in `phytoscan view`.",
    ),
    "same_node": Flag("doubt", "Two leaves share a node, and may be ranked either way.", "Pool the two ranks."),
    "upright": Flag("doubt", "A leaf stands too upright to have a sure bearing.", "Leave this angle out."),
    "imprecise": Flag("doubt", "The cloud does not show this value well.", "Use its interval, or scan more finely."),
    "no_blade": Flag("doubt", "The stalk carries no blade.", "Look at the labels in `phytoscan view`."),
    "short_stem": Flag("doubt", "Under 5 mm of bare stem shows.", "Clamp the panicle lower down."),
    "blurred_grains": Flag(
        "doubt",
        "Single grains do not show, so the volume is only what the surface encloses.",
        "Scan with points under 0.5 mm apart.",
    ),
    "hidden_grains": Flag(
        "doubt", "Many grains barely show, so more are probably hidden behind them.", "Spread the panicle."
    ),
    "hidden_branches": Flag("doubt", "Only branches whose ends stand free were counted.", "Spread the panicle."),
    "unmeasured": Flag("doubt", "No point shows this part.", "Scan from more sides."),
    # Only in the results of earlier versions.
    "hull": Flag("doubt", "Blades that touch in a hull were not told apart.", "Measure the plant again."),
    "no_petiole": Flag("doubt", "The leaf was placed by its blade.", "Measure the plant again."),
    # Corrections.
    "edited": Flag("note", "Someone corrected the labels, and the corrections were used.", ""),
}


def explain_flag(flag: str) -> Flag:
    """The entry for a flag such as `clipped` or `left_out:cam_07`. One that is not known counts as a fault."""
    return FLAGS.get(flag.partition(":")[0], Flag("fault", f"The cloud is flagged as {flag}.", ""))
