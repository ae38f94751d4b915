# In shadow mode it only reports what it would refuse.
mode: shadow
key: "{ip}"
rate: 10
