"""Credentials that are known by their prefix, one a line."""

import re

from verdict.domain.redaction.placeholders import Kind

# Placed after a prefix that also starts ordinary names: what follows must look generated.
_RANDOM = r"(?=[\w-]{0,40}?(?:[a-zA-Z]\d|\d[a-zA-Z]|[a-z][A-Z])|[a-zA-Z\d]{20})"

_TOKENS = {
    Kind.PROVIDER_KEY: (
        r"sk-(?:ant|proj|svcacct|admin|or-v1)-[\w-]{12,}",  # Anthropic, OpenAI, OpenRouter
        rf"sk-{_RANDOM}[\w-]{{17,}}",  # OpenAI and the many that copy it
        r"AIza[\w-]{30,}",  # Google
        r"GOCSPX-[\w-]{20,}",
        r"ya29\.[\w.-]{19,}[\w-]",
        r"1//0[\w-]{40,}",
        r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z\d]{16}(?![A-Za-z\d])",  # AWS
        r"ABSK[A-Za-z\d+/]{60,}=*",
        r"gsk_[A-Za-z\d]{30,}",  # Groq
        r"(?:xai|pplx|csk)-[A-Za-z\d]{30,}",  # xAI, Perplexity, Cerebras
        r"nvapi-[\w-]{40,}",  # NVIDIA
        r"r8_[A-Za-z\d]{30,}",  # Replicate
    ),
    Kind.GITHUB_TOKEN: (
        r"gh[pousr]_[A-Za-z\d]{20,}",
        rf"github_pat_{_RANDOM}\w{{20,}}",
    ),
    Kind.SERVICE_TOKEN: (
        r"(?:xox[a-z](?:\.xox[a-z])?|xapp)-\d[A-Za-z\d-]{10,}",  # Slack
        r"(?<=hooks\.slack\.com/)(?:services|workflows|triggers)/[\w/]{20,}",
        r"(?<=/api/webhooks/)\d{15,22}/[\w-]{50,}",  # Discord
        r"[MNO][\w-]{23,25}\.[\w-]{6}\.(?=[\w-]{0,30}\d)[\w-]{27,}",
        r"(?:bot)?\d{8,10}:AA[\w-]{30,}",  # Telegram
        r"[sr]k_(?:live|test|prod)_[A-Za-z\d]{12,}",  # Stripe
        r"whsec_[A-Za-z\d+/]{20,}=*",
        r"(?:hf|api_org)_[A-Za-z\d]{30,}",  # Hugging Face
        r"npm_[A-Za-z\d]{30,}",
        r"pypi-AgE[\w-]{30,}",
        r"rubygems_[a-f\d]{48}",
        r"gl(?:pat|dt|rt|ptt|cbt|ft|imt|oas|soat|agent)-[\w-]{18,}(?:\.\w\w\.\w{9})?",  # GitLab
        r"dckr_(?:pat|oat)_[\w-]{20,}",  # Docker Hub
        r"SG\.[\w-]{20,24}\.[\w-]{30,}",  # SendGrid
        r"(?:SK|key-)[a-f\d]{32}(?![A-Za-z\d])",  # Twilio, Mailgun
        r"[a-f\d]{32}-us\d\d?\b",  # Mailchimp
        r"shp(?:at|ca|pa|ss)_[a-fA-F\d]{32}",  # Shopify
        r"sq0(?:atp|csp)-[\w-]{22,}",  # Square
        r"do[opr]_v1_[a-f\d]{64}",  # DigitalOcean
        r"dapi[a-f\d]{32}",  # Databricks
        rf"hv[sbr]\.{_RANDOM}[\w-]{{24,}}",  # HashiCorp Vault
        r"[A-Za-z\d]{14}\.atlasv1\.[\w-]{40,}",  # Terraform Cloud
        r"dp\.(?:pt|st|sa|ct)\.[\w.-]{40,}",  # Doppler
        r"(?:lin_api|ntn|secret|sbp)_[A-Za-z\d]{40,}",  # Linear, Notion, Supabase
        rf"(?:sb_secret|lsv2_[ps][tk])_{_RANDOM}[\w-]{{24,}}",  # Supabase, LangSmith
        rf"(?:pcsk|glsa|figd)_{_RANDOM}[\w-]{{24,}}",  # Pinecone, Grafana, Figma
        rf"(?:tvly|tskey|PMAK|NRAK)-{_RANDOM}[\w-]{{24,}}",  # Tavily, Tailscale, Postman, New Relic
        r"(?:sntry[su]_|glc_|ATATT3)[\w+/=-]{40,}",  # Sentry, Grafana Cloud, Atlassian
        r"[\w~.]{3}\dQ~[\w~.-]{30,33}[\w~-]",  # Microsoft Entra
    ),
    Kind.JWT: (
        r"eyJ(?<![_-]eyJ)[\w-]{8,}+={0,2}\.(?:[\w-]*+={0,2}\.){1,3}[\w-]+",
        r"eyJ(?<![_-]eyJ)[\w-]{8,}+\.eyJ[\w-]+",  # unsigned, or cut short
        r"eyJ(?:hbGci|0eXAi)[\w-]{4,80}+\.[\w-]{8,400}+\.[\w-]+",  # the usual header, even after _ or -
    ),
    Kind.PRIVATE_KEY: (
        r"AGE-SECRET-KEY-1[A-Z\d]{50,}",
        r"LS0tLS1CRUdJTi[A-Za-z\d+/]{0,16}?(?:UFJJVkFURS|BSSVZBVEUg|QUklWQVRF)[A-Za-z\d+/]+=*",
    ),
}

_STARTS_A_WORD = (
    r"(?:(?<![A-Za-z\d])|(?<=%[\dA-Fa-f]{2})|(?=sk-ant-|sk-proj-|gh[pousr]_[A-Za-z\d]{36}|github_pat_))"
)

PREFIXED_TOKEN = re.compile(
    _STARTS_A_WORD
    + "(?:"
    + "|".join(f"(?P<{kind}>{'|'.join(rows)})" for kind, rows in _TOKENS.items())
    + ")",
    re.ASCII,
)
