"""The adaptation methods, by name."""

from ttt_utils.methods.base import Method, OnlineMethod, Source, State
from ttt_utils.methods.bn import BatchStatistics
from ttt_utils.methods.camera_aware import CameraAware
from ttt_utils.methods.cotta import Cotta
from ttt_utils.methods.deyo import Deyo
from ttt_utils.methods.eata import Eata
from ttt_utils.methods.label_shift import LabelShift
from ttt_utils.methods.lame import Lame
from ttt_utils.methods.noise_robust import NoiseRobust
from ttt_utils.methods.roid import Roid
from ttt_utils.methods.rotta import Rotta
from ttt_utils.methods.sar import Sar
from ttt_utils.methods.shot import Shot, ShotPartial
from ttt_utils.methods.t3a import T3a
from ttt_utils.methods.tent import Tent
from ttt_utils.methods.transductive import StatA, TransClip
from ttt_utils.methods.ttt import TTT, OnlineTTT
from ttt_utils.methods.tttpp import TTTPlusPlus
from ttt_utils.methods.views import RULES

__all__ = ["METHODS", "Method", "OnlineMethod", "Source", "State"]

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (Source, BatchStatistics, Tent, Shot, ShotPartial, TTTPlusPlus, TTT, OnlineTTT)
    + (Eata, Sar, Rotta, Roid, Deyo, Lame, T3a, LabelShift, TransClip, StatA, CameraAware, Cotta, NoiseRobust, *RULES)
}
