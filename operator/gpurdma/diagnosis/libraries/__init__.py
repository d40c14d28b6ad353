"""The communication libraries. Each has one package with its variables, its advice and its log lines.

To add one, write its package and name it in `registry.py`.
"""
