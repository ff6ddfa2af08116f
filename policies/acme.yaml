tenant: acme

agents:
  support-bot: {domains: [orders]}
  finance-bot: {domains: [finance]}

domains:
  orders: {}
  finance:
    # The only way across domains.
    grants: [{to: support-bot, skills: [loan-payment]}]
