"""Jobs, their states and journal, and the controller that moves them on. It knows no scheduler or engine."""
