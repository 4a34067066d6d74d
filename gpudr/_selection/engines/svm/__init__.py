"""The engine for `SVC` and `SVR`, and its compiled dual solver."""
