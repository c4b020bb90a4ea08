"""Flora labels robot video with vision-language models."""
