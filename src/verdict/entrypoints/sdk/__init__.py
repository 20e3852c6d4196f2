"""The SDK: what runs inside an application's own process."""
