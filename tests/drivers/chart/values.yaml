greeting: hello
replicas: 1
image: {tag: "1"}
