"""Default values and the names of environment variables. It imports nothing, since `verdict --help` loads it."""

DEFAULT_STORAGE = "sqlite:///./verdict.db"
DEMO_STORAGE = "sqlite:///./verdict-demo.db"
STORAGE_VARIABLE = "VERDICT_STORAGE"
TENANT_VARIABLE = "VERDICT_TENANT_ID"
ENDPOINT_VARIABLE = "VERDICT_ENDPOINT"
API_KEY_VARIABLE = "VERDICT_API_KEY"
INSECURE_VARIABLE = "VERDICT_ALLOW_INSECURE_HTTP"
