"""One mail per bad run and recipient: plan, digest, render, send."""
