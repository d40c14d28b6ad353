"""`make publish`: pushes the images and the chart of one commit, and writes the files that go with them."""
