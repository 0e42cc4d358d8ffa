"""The routes that export, explain and erase, and the trail in which each of those is noted first."""
