"""Spanning trees and agglomerative linkages."""
