count: 6
