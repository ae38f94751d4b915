# A gateway, not the client, should set headers like these.
match:
  path: /search
key: user:{headers.x-user}
rate: 10
burst: 20
overrides:
  - when: headers["x-plan"] == "pro"
    rate: 50
