"""From a bearing-time record to its tracks. Needs only the base install."""
