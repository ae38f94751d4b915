# Nothing but your own curl calls this path.
match:
  path: /hello
key: user:{headers.x-user}
rate: 5
period: 1m
priority: high
