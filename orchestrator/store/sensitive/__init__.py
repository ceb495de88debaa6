"""Where a text holds what must not be shared, besides secrets: `addresses`, `names` and `quotes` of prompts."""
