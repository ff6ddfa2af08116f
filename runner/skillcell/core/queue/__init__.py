"""Call records, backlogs and leases in Redis. The call record is the truth; RQ carries its id."""
