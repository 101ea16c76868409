"""What people read: status, explanations and the HTML report."""
