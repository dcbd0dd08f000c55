"""HTTP: the OpenAI and Ollama APIs, an API of our own, and a page."""
