import tempfile

from verdict.adapters.importers import files

TABLE = "timestamp,model,prompt\n2020-01-01T10:00Z,m,Write to ada@example.com\n"


def test_standard_input_needs_no_temporary_file(verdict_cli, sqlite_url, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))

    verdict_cli("import", "file", "-", "--storage", sqlite_url, input=TABLE)

    assert [each["prompt_redacted"] for each in verdict_cli.export("traces", sqlite_url)] == [
        "Write to <EMAIL>"
    ]


def test_standard_input_past_its_limit_is_refused(verdict_cli, sqlite_url, monkeypatch):
    monkeypatch.setattr(files, "MAX_PIPE_BYTES", len(TABLE) - 1)

    refused = verdict_cli("import", "file", "-", "--storage", sqlite_url, input=TABLE, exit_code=2)

    assert "save it and import the file" in refused.stderr
