"""Pictures: the HTML report, the drawing of one episode, and the notebook displays."""
