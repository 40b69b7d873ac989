from tests.chaos.charts.trips import Trip
from tests.chaos.charts.work import Blind, Keyed, Offer, Tally

CHARTS = {chart.name: chart for chart in (Tally, Offer, Keyed, Blind, Trip)}
