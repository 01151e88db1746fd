units = [
]
