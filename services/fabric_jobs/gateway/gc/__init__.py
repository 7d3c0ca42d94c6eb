"""Retention. It is the gateway's job because the gateway knows every live job, and every ended one."""
