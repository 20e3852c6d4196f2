# A GitHub Actions workflow. Copy it to .github/workflows/replay.yml, and commit the dataset that it reads:
#   verdict dataset export refunds > evals/refunds.jsonl
name: replay

on:
  pull_request:
    paths: ["prompts/**"]

permissions:
  contents: read

jobs:
  replay:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Or however your project installs Verdict, with the extra of each provider that it calls.
      - run: pip install 'verdict-llm[openai]'
      - name: Compare the new prompt with the one that it replaces
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: |
          git show HEAD^1:prompts/support.txt > before.txt
          verdict replay --dataset evals/refunds.jsonl \
            --original-system-prompt before.txt --system-prompt prompts/support.txt \
            --max-cost 2 --fail-on-regression --junit replay.xml --markdown replay.md
      - if: always()
        run: cat replay.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: replay
          path: replay.xml
