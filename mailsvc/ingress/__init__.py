"""The SMTP ingress, through which applications and devices submit mail. Start at `listener`."""
