"""Chat requests and responses: text extraction, format conversion and token counts."""
