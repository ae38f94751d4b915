# Overload sheds browsing before it sheds buying.
match:
  path: /checkout
  methods: [POST]
priority: critical
