"""A use case's message as a page says it. Where a command names its flags, a page names its own controls."""

import re

_PAGES = {
    "monitor status": "Overview → Monitors",
    "releases": "Test a fix → Releases",
    "dataset add": "Test a fix → Datasets and probes",
    "probe list": "Test a fix → Datasets and probes",
    "cluster inspect": "Explore → Clusters",
    "import list": "Settings → Data sources",
    "key list": "Settings → Keys",
}
# In order. Each quotes enough of its message that a flag in a user's own text is left alone.
_REWORDED = {
    # Reading a file
    r"Name it with --map started_at=COLUMN, or date all rows with --started-at TIME": (
        "Choose a column for “Start time”, or fill in “Time of rows without one”"
    ),
    r"Name it with --map prompt=COLUMN": "Name that column “prompt”",
    r"Name (its|the) columns with --map .*?FIELD=COLUMN(, and scores with --score NAME=COLUMN)?": (
        "Choose a column for the prompt, the response or any other field"
    ),
    r"Keep one with --map FIELD=COLUMN or --map tags\.NAME=COLUMN": "Each can be a field, a tag or a score",
    r"Add --map latency_ms=.* or --map latency_s=.*": "Choose it for “Latency in ms” or “Latency in seconds”.",
    r"add --map trace_id=": "set “Call ID” to “Leave out”",
    r"leave (it|the column) out with --map \w+=": "set its field to “Leave out”",
    r"name their columns with --score NAME=COLUMN": "set their columns to “Keep as a score”",
    r"--map cannot set": "There is no field",
    r"Say which with --date-order \S+ or --date-order \S+-first": "Say which under “Dates such as 01/02/26”",
    r"with --decimal point or --decimal comma": "under “Numbers such as 1,234”",
    r"(^|(?<=: )|(?<=and ))--started-at\b": "“Time of rows without one”",
    r"--timezone needs": "“Time zone” needs",
    r"name its encoding with --encoding": "fill in “Encoding”",
    r"read with --encoding": "read as",
    r"add --format table": "set “Format” to “table”",
    r"Try --format auto": "Set “Format” to “auto”",
    r"Import its folder with: verdict import local --\w+-root FOLDER": (
        "Give its folder under “Import coding-agent histories”"
    ),
    r", or see verdict score define --kind": "",
    r"Import something, or check --storage": "Check the path",
    r"(verdict import legacy-store) PATH --storage NEW": r"\1",
    r"(An export may have at most .*|The export has .* turns, and may have at most .*) here\.": (
        r"\1 here. The verdict inspect command reads larger ones."
    ),
    # Judges and replays
    r"Give its --input-price and --output-price, or --yes in place of --max-cost": "Choose another model",
    r"Give its --input-price and --output-price": "Give its input price and output price",
    r": give --(judge-)?model$": "",
    r": give --judge-provider and --judge-model, or --evaluator": "",
    r" \(give --(original-model|base-url or --original-provider)\)": "",
    r"with --dataset NAME or --where FILTER": "with a dataset or a filter",
    r"with --model, --provider, --system-prompt, --edit-prompt or --target": "with a model or a system prompt",
    r", or give --replace": "",
    r"Run verdict pipeline first": "Run a judge first",
    r"Run verdict pipeline with that judge": "Run that judge again",
    # Commands whose work a page does
    **{rf"(List them|Make one) with: verdict {command}$": f"See {page}" for command, page in _PAGES.items()},
    r"`verdict prompts` lists the versions": "Choose one from the list",
    r"Fit and activate one with verdict cluster": "Fit and activate one under Explore → Clusters",
    r"(Run|finish them with): verdict cluster assign( --version \S+)?": (
        "press “Assign new traces” under Explore → Clusters"
    ),
    r"\. press “": ". Press “",
    # A page has a button where a monitor's reason ends with a command.
    r" To watch again: verdict monitor .*": "",
    r"(, then| with)?: verdict monitor .*": ".",
}
_SETTING = re.compile(r"^[a-z_]+(?= must be (at least|between) )")


def for_page(message: object) -> str:
    text = str(message)
    for pattern, plain in _REWORDED.items():
        text = re.sub(pattern, plain, text)
    return _SETTING.sub(lambda name: name[0].replace("_", " ").capitalize(), text)
