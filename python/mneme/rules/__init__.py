"""By which rule each byte is judged, and why a result that fails differs."""
