"""The engine for random forests, extra trees and decision trees."""
