"""Tells a job's `notify` URL of its starts, preemptions and end, by the Standard Webhooks specification.

webhooks/keys/<team>          the key from which the team's secrets are derived
webhooks/outbox/<team>/<job>  a job's messages and how many are done with, until it has ended and all are
"""
