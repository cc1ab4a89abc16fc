"""Working on whole datasets: looking at them, checking them and converting them."""
