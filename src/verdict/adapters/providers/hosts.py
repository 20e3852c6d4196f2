"""Which provider an address belongs to, since many are called through another one's SDK."""

import re
from functools import lru_cache

# Under the names that genai-prices uses. Loading its own table here would hold up the first call.
_DOMAINS = {
    "anthropic": r"anthropic\.com|claude\.googleapis\.com",
    "arcee": r"arcee\.ai",
    "avian": r"avian\.io",
    "aws": r"bedrock-(runtime|mantle)\.[\w-]+\.(amazonaws\.com|api\.aws)",
    "azure": r"(openai|cognitiveservices|ai)\.azure\.com",
    "baseten": r"baseten\.co",
    "cerebras": r"cerebras\.ai",
    "cloudflare": r"api\.cloudflare\.com",
    "cohere": r"cohere\.(ai|com)",
    "databricks": r"databricks\.com|azuredatabricks\.net",
    "deepinfra": r"deepinfra\.com",
    "deepseek": r"deepseek\.com",
    "doubleword": r"doubleword\.ai",
    "fireworks": r"fireworks\.ai",
    "github-copilot": r"githubcopilot\.com",
    "google": r"googleapis\.com",
    "groq": r"groq\.com",
    "huggingface": r"router\.huggingface\.co",
    "meta": r"meta\.ai",
    "minimax": r"minimaxi?\.(com|io)",
    "mistral": r"mistral\.ai",
    "moonshotai": r"moonshot\.(ai|cn)",
    "novita": r"novita\.ai",
    "openai": r"openai\.com",
    "openrouter": r"openrouter\.ai",
    "ovhcloud": r"ai\.cloud\.ovh\.net",
    "perplexity": r"perplexity\.ai",
    "together": r"together\.(xyz|ai)",
    "voyageai": r"voyageai\.com",
    "x-ai": r"x\.ai",
    "zai": r"z\.ai",
    "zhipuai": r"bigmodel\.cn",
}


@lru_cache(maxsize=256)
def provider_at(host: str) -> str | None:
    """The provider at an address. None for an unknown host, which may be a gateway or the user's own server."""
    return next(
        (name for name, domain in _DOMAINS.items() if re.fullmatch(rf"(.*\.)?({domain})", host)), None
    )
