#import "layout.typ": *
#show: paper.with[Test-time adaptation on camera traps:\ matching a camera's statistics harms,\ finding the animal can help]

// The prose rests on these. If a new run breaks one, rewrite it.
#assert.eq(n.helps, "0")
#assert.eq(results.tables.hypotheses.data.map(row => row.last()), ("too little data", "refuted", "supported"))

#pad(x: 0.9cm, top: 0.4cm, text(10pt)[
  *Abstract.* Software that names the species in camera-trap photos gets worse at cameras that it has never seen. _Test-time adaptation_
  promises to repair that from the new cameras' own photos, without labels. We tried #n.methods published methods on night photos from Caltech Camera Traps.
  None clearly helped, and several did harm, although the same code works on a standard benchmark of corrupted images. A likely reason is that
  each camera sees its own mix of species, which these methods erase as if it were a change of lighting. We propose to use a camera's other photos
  differently: as a background against which to find the animal. Given only a list of species, this raised a pretrained model's score (macro-F1, out of 100)
  by #n.missouri-points points on unseen cameras from Missouri Camera Traps. On Caltech it gained #n.caltech-points, which ten cameras cannot tell from chance.
  Both samples are small, and the published methods were tried on one weak model, so these results are a first test and not a final one.
])

= Introduction

A camera trap stays in one place and fires a _burst_ of photos whenever something moves. Classifiers trained on some cameras lose much of their
accuracy on others @beery2018. The iWildCam benchmark @iwildcam @wilds poses exactly this problem.

A new camera soon supplies many unlabelled photos, so it seems an ideal case for _test-time adaptation_: methods that
change a trained model using only the data that it is asked to classify @sun @tent @tttpp. On corrupted images they remove
much of the error that the corruption adds. Yet when Huang, Li and Su @report applied TTT++ @tttpp to iWildCam,
accuracy fell from #n.quoted-report-source% to #n.quoted-report-tttpp% (quoted). Their report ends with three guesses at the cause, and tests none.

We repeat their experiment on a smaller set of real photos, and make three contributions.

+ *A fair comparison.* With settings chosen on validation cameras, none of #n.methods published methods clearly helps on the test cameras. The
  same code works on corrupted CIFAR-10 (@reproduction, @headline).
+ *Evidence for one cause.* Each camera sees its own mix of species, and matching feature statistics erases that mix (@causes).
+ *A method that uses the camera differently.* It compares each photo with the same camera's other photos, to find the animal (@aware).
  From a list of species alone, it beats plain zero-shot classification on one of two data sets. On the other, and with labels, its gain is not established.

@related reproduces parts of four related papers. Every result is measured on real photos unless it is marked as simulated, counted or quoted.
A pair of numbers in brackets is a 95% interval.

#plot("headline")[The change from adapting, against the same model unadapted, with 95% intervals over images (first panel) or
  cameras. Most published methods help on corrupted images. On the test cameras none clearly does.
  `shot-partial` and `camera-aware` were not run on CIFAR-10.] <headline>

= Related work

*Adaptation under a change of classes.* That batch statistics fail when a stream's classes are skewed is well known. NOTE @note, DELTA @delta,
RoTTA @rotta and SAR @sar each show it and offer a remedy, and ROID @roid and DeYO @deyo also target such streams. TTAB @ttab finds that
tuning and the source model often decide whether a method helps at all. ARM @arm instead trains a model to adapt to each domain's unlabelled photos.
We do not claim this failure as new. We ask whether it is what happens on real cameras. Of these remedies we ran only SAR.

*Context at a fixed camera.* Context R-CNN @context attends to a memory of each camera's unlabelled frames, in a detector trained on boxes.
The usual pipeline in the field runs a detector, MegaDetector @megadetector, and classifies its crops. Finding what is new by the distance to the
nearest patch comes from anomaly detection @patchcore. Our method joins these ideas without any box. We did not compare it with a detector.

*Species from names.* WildMatch @wildmatch names camera-trap species from descriptions, with no labelled photos. TransCLIP @transclip and
StatA @stata adapt a zero-shot model to unlabelled images, the latter for batches with few classes. We compare with both.

= Published methods

Let $f$ be an encoder and $h$ a linear classifier, trained on labelled _source_ cameras. A method gets this model and the
unlabelled photos of the _target_, each with its camera and time, and returns class probabilities $p$ for each photo.

*TTT++* @tttpp trains the source model on two tasks. Beside $h$, a projection head $g$ learns the contrastive task of
SimCLR @simclr. Each of $B$ photos is augmented twice. With $u_i$ the unit-length projection $g(f(x_i))$ of view $i$, and
$i'$ the other view of the same photo,
$ L_"con" = - tau/0.07 dot 1/(2B) sum_(i=1)^(2B) ln (exp(u_i dot u_(i') slash tau)) / (sum_(k != i) exp(u_i dot u_k slash tau)), quad tau = 0.5. $
The factor $tau slash 0.07$ comes from the authors' code, whose learning rates assume it. At test time $h$ and $g$ are frozen,
and $f$ goes on minimising $L_"con"$ on the target. To keep its features where $h$ expects them, a second loss pulls their
mean $mu$ and covariance $S$ towards those of the source:
$ L_"align" = lambda/D_S (norm(S_s - S_t)_F^2) / (4 d^2) + lambda/(2 D_mu) (norm(mu_s - mu_t)^2) / d. $ <alignment>
Here $d$ counts the features, and $D_S$ and $D_mu$ are the same two distances between two samples of _source_ photos, so
that $lambda$ is in units of sampling noise. The loss applies to the outputs of both $f$ and $g$, and a queue of recent
features lets $S_t$ come from more photos than one batch holds. While it adapts, BatchNorm runs in training mode, so its
stored statistics move to the target even if no weight does. Two epochs do only that, and the third is contrastive only. On the cameras we
run eight epochs with batches of 32, a queue of 128, and the authors' $lambda$ of 0.05 for $f$ and 0.2 for $g$. They use batches of 256, a
queue of 1,536 and far more epochs.

*Normalisation and entropy.* `bn` @nado @schneider normalises each batch with a mix of its own statistics and the source's,
$mu = (1 - a) mu_s + a mu_t$, and likewise for the variance. `tent` @tent takes $a = 1$ and moves the norm layers' scales
and shifts to lower the entropy $H(p) = -sum_c p_c ln p_c$. `eata` @eata and `sar` @sar do so on confident photos only.
`shot` @shot trains the whole encoder on $overline(H(p)) - H(overline(p))$, where a bar is the mean over a batch, and on its own guesses
(_pseudo-labels_). Its second term asks for
equally common classes, and `shot-partial` drops it.

*Other self-supervision.* `ttt` @sun learns to tell how copies of one photo were rotated, classifies that photo and starts
afresh. `ttt-online` keeps what it has learnt. Both need a source model with a rotation branch, and are compared with that
model.

*No change of weights.* `lame` @lame lets neighbours in feature space vote, `t3a` @t3a rebuilds $h$ from confident
features, and `label-shift` @saerens @alexandari re-estimates the class prior by expectation maximisation.

Every method is our own implementation. The official TTT++ code sets its learning rate and its stopping point by the _test_ error, and we report
the last step. @deviations lists the other deviations.

= Experimental design

*Data.* iWildCam's photos were not available to us. We use a public selection of night photos from
Caltech Camera Traps @beery2018, stored and scored as WILDS does. It has #n.species species and #n.train-photos training
photos. Another #n.val-cameras cameras (#n.val-photos photos) are for validation, and #n.test-cameras more (#n.test-photos
photos) for testing. Whole days at the training cameras are also held out, to measure accuracy without a shift.
@names adds a sample of Missouri Camera Traps @missouri, with whole bursts of twenty species by day and night.
That sample has no clocks, so its times are simulated: frames a second apart, and bursts a week. Its cameras are model-labelled from the photos' banners, and a burst
with no banner counts as a camera of its own.

#plot("species_by_camera")[Each test camera's species, in percent of its photos. The training set is nearly balanced; no
  single camera is.] <mix>

Cameras differ in more than their appearance (@mix). The median unseen camera shows #n.typical-classes of the #n.species species.
Its class shares $pi^t$ lie at a total variation distance $1/2 sum_c abs(pi^t_c - pi^s_c)$ of #n.distance from the training shares $pi^s$,
where an equally small random draw would lie at #n.chance.

*Source model.* An ImageNet ResNet-18 at 192 × 144 pixels is fine-tuned with AdamW for ten epochs, and then for five on the
joint loss $0.9 ("CE"_1 + "CE"_2) + 0.1 L_"con"$ of the two views. In training, the log of each class's count is added to its
logit, so that the model favours no class. The validation cameras chose this recipe out of six, and choose the epoch. Over three seeds
it scores #n.source macro-F1 on the test cameras, against #n.seen on the #n.id-test-photos photos of held-out days. The
joint stage changes the test score by #n.joint points.

*Protocols.* _Pooled_ shuffles all the test cameras into one stream, as the report did. _Per camera_ starts from a fresh
copy of the model on each camera, as a user would. A method never receives a test label or a file name. Under each protocol it
tries four values of its main setting on the validation cameras with the first seed (@tuned), and the test cameras are scored with the winner.

*Scores.* Macro-F1 averages over the classes present in the true labels. Photos of one camera are not independent, so our
unit is the _camera_. We leave out each of the $K$ cameras in turn, and see how far a paired difference moves, with the seeds
averaged. Its standard error is the root of the sum of the squared moves (a jackknife), or the same figure for single photos if that is larger,
and its interval uses Student's $t$ with $K - 1$ degrees of freedom. Where there are no cameras, the units are images, videos or streams.
A method _helps_ or _harms_ only if its interval excludes zero. Intervals are not corrected for the number of comparisons.

= No published method clearly helps <reproduction>

#stored("methods", words: 2)[Test macro-F1 in percent (± the standard deviation of three seeds), and each method's
  difference from its own unadapted model. `ttt` and `ttt-online` have another source model than the rest.] <comparison>

No method clearly helps under either protocol (@comparison). Pooled, most do nothing that ten cameras can detect: TTT++ changes macro-F1 by #n.pooled points.
Per camera it changes it by #n.per-camera. That is the reverse of what one would expect if each camera were a domain to adapt to.
On the validation cameras the same difference is #n.on-validation. They also chose the learning rate, but the contrast shows how much depends on the cameras drawn.

The table shows #n.harms clear harms, counting pooled `lame`, whose interval ends just below zero. But they are not as many findings. Most test cameras fit in one batch of 64, and an online method answers a
batch before it learns from it. So `bn`, `tent`, `eata` and `sar` mostly measure one thing per camera, the effect of batch statistics; the last two
agree on #n.eata-sar% of the photos. Two more harms belong to `label-shift`. It is calibrated on only #n.id-val-photos photos, and harms although tuning all but
fixed its prior. Pooled TTT++ chose its lowest learning rate, where its gradient steps add #n.beyond-refresh points to refreshing BatchNorm (@parts).
Stopping on test labels, as the official code does, would have added #n.oracle points of accuracy.

SHOT does not collapse as it did in the report. It asks for equally common classes, which suits our nearly even test set and not
iWildCam's long tail. Rotation prediction neither helps nor harms. The model names #n.rotation% of the rotations on unseen cameras, but the mean cosine
between that task's gradient and the class loss's is #n.cosine.

*The report's own recipe.* Its source model reached #n.quoted-report-source% at 224 pixels, where the official recipe at 448 reaches
#n.quoted-wilds-erm% @metadmoe (quoted). As we read its code, it fine-tunes at a constant learning rate of 0.2, its
joint stage trains only the projection head, its views never crop, and it adapts by alignment alone. We correct these one at a time (@ladder).
A lower learning rate lifts our source model from #n.report-recipe to #n.mended-recipe macro-F1, which probably explains the report's weak baseline.
But TTT++ does not clearly help at any step. The report also ran out of memory, and blamed the stem that TTT++ uses for 32-pixel images. It was right:
at 224 pixels and a batch of 256 we count #n.gib-cifar GiB of activations with that stem, and #n.gib-imagenet GiB with ImageNet's.

*The same code works elsewhere.* We train a quarter-width ResNet-10 on a subset of CIFAR-10 @cifar, and test on #n.cifar-photos images
under the fifteen corruptions of Hendrycks and Dietterich @corruptions. The severity was fixed on validation images, and adds
#n.added-error points of error. Batch statistics alone gain #n.cifar-bn points of accuracy, and TTT++ gains #n.cifar-tttpp, the most of any
method, as in its paper (@corruptions-table). So a bug that voids the methods is an unlikely cause of @comparison. The exceptions are `lame` and
`label-shift`, which are meant for a change of classes and harm here too. They have no positive control.

On the two moons of the TTT++ paper (simulated), we reach #n.moons-their-seed% from its authors' seed, against their #n.quoted-moons-tttpp%.
Over ten other seeds the mean is #n.moons-best% at the best step and #n.moons-last% at the last, while TTT without alignment ends at #n.moons-ttt%.
The mechanism is real, and the published figure is a good draw.

= Why adaptation harms a single camera <causes>

Each explanation predicts that one difference is positive. It is _supported_ if that difference's interval lies above zero, and _refuted_ if the
interval lies below two points (@hypotheses). This rule was fixed before the experiments ran. The kind of interval was not: we replaced a
bootstrap, which is too narrow with few cameras, by one chosen in simulation. Under the bootstrap, the unsuitable task had been supported. All these experiments use the first seed.

#stored("hypotheses", words: 2)[Three explanations, in points of macro-F1; the last is in points of accuracy. Of three corrected
  tasks the best is shown, and its interval is not widened for that choice.] <hypotheses>

*The report's guesses.* Were there _too many domains_? We divide the test cameras into groups, and let each adapt on equally many photos. One camera is worse than ten.
Is the _contrastive task unsuitable_? A random crop often loses a small animal. With views that crop less, the measured harm is much smaller, but
ten cameras cannot tell that from chance (@pretext). Was the _source model too weak_? Our test of this failed. With 10%, 30% and all of the labels the model scores
#n.weak-sources, so fewer labels did not weaken it in an orderly way, and we did not adapt a stronger one.

*Different species.* Matching moments assumes that the target would have the source's features if only it looked the same.
Let $mu_c$ be the mean feature of class $c$, and suppose that appearance does not shift at all. A camera still has
$ mu_t - mu_s = sum_c (pi^t_c - pi^s_c) thin mu_c, $ <bias>
which is zero only by accident unless its class shares are the source's. Minimising @alignment, or normalising by the batch, removes this difference as
if it were one of appearance. For a camera that sees mostly deer, that moves every photo _away_ from deer.

Three observations agree with this. First, we build streams from the photos of all test cameras, each with either one camera's mix or an even one.
TTT++ changes accuracy by #n.balanced points on the even streams and by #n.skewed on the skewed ones (@mechanism, left).

#plot("mechanism")[Left: the change in accuracy on streams built with labels, with a line for each test camera's mix. Right:
  each method's change in accuracy per camera, against the variety of its predictions.] <mechanism>

Second, adaptation invents variety. We measure the effective number of classes in a camera as $exp H$ of its class
histogram. The true labels have #n.true-spread, and the source model's predictions #n.source-spread. TTT++ raises this to
#n.tttpp-spread and TENT to #n.tent-spread (@mechanism, right). Third, pooling reduces the harm. The test cameras together lie
#n.pooled-distance from an even mix, where the median one lies #n.camera-distance.

*What speaks against it.* The built streams share photos, so their intervals are too narrow, and their predictions were not stored. Their appearance is not held equal either,
since a species comes from the cameras that see it. Across the ten real cameras, harm follows skew only for TTT++: the rank correlation of the gain with the distance
from an even mix is #n.rank-bn for `bn`, #n.rank-tent for TENT and #n.rank-tttpp for TTT++. SHOT asks for even classes and loses little. And species do not explain why an
even stream brings no _gain_. So we hold the species mix to be a likely cause of the harm, not a proven one.

= A camera as a background <aware>

The published methods treat a camera as a style to be normalised away. But its photos also show what is always there, so what
_differs_ is the animal, and photos close in time show the same one. Our method, `camera-aware`, uses these two facts (@diagram). It needs no boxes and changes no weight.

#plot("diagram")[The idea of `camera-aware`, drawn on simulated photos. The third panel compares pixels, for illustration; the method compares a network's features.] <diagram>

A frozen ImageNet encoder gives each photo a map of unit-length cells $e_x$. The photo's _references_ are the eight most similar of
the camera's photos near it in time. A cell's novelty is
$ nu_x = 1 - 1/3 sum_(r in R_x) max_(norm(y - x)_oo <= 2) e_x dot e^r_y, $
where $R_x$ holds the three references that match it best. A window on the most novel region is enlarged and classified.
Last, log-probabilities are averaged over a camera's photos with weights $exp(-abs(Delta t) slash "2 min")$.

== From a list of species <names>

An ecologist often has no labelled photo, but knows which species to expect. The zero-shot model SigLIP 2 @siglip2 can score a photo against any names.
We let it read the window, cut from the original file, instead of the whole photo. In the average over time, a burst's clearest frames count most.
Five rounds of self-training then pull together the answers of windows that look alike to DINOv2 @dinov2. Like frames of a burst share one reading.

We chose this design from nearly 300 candidates, on the training and validation cameras of Caltech, the validation cameras of Missouri and one more camera.
We then fixed it, wrote down the hope of a gain of 22 points on each set, and scored the test cameras once. Those are not wholly fresh: one earlier
design had been scored on both sets. No label reaches any method. Scores are on the frames with an animal.

#stored("names")[Macro-F1 in percent on the test cameras, from the species' names alone, and each difference from plain zero-shot.
  "+ time" adds our averaging over time. The last three rows are `camera-aware` without one part.] <names-table>

The hope was not met (@names-table). On Missouri's #n.missouri-cameras test cameras the method gains #n.missouri-gain points over plain zero-shot.
On Caltech's #n.caltech-cameras it gains #n.caltech-gain, which is compatible with no gain. It leads StatA on both, by #n.missouri-stata and #n.caltech-stata.
That lead says less than it seems to. StatA ran with its paper's settings, and scores below plain zero-shot on both sets. Once it has our averaging over time,
the lead on Missouri is #n.missouri-stata-time. Over the best rival there, TransCLIP with that averaging, it is #n.missouri-transclip-time. So no lead over the best
rival is established on Missouri. The gain there does not rest on the simulated times: with no clocks it is #n.missouri-no-clocks.

Without the window the gain all but vanishes, although no variant differs clearly from the whole method. On Missouri the method scores _higher_ without the averaging
over time, and without self-training. It also fails three of our stress tests. If one species makes up 90% of Caltech's photos, it scores #n.caltech-skewed points against plain zero-shot. If Caltech's species are shuffled to alternate every ten seconds, it scores
#n.caltech-alternate. If single Missouri photos are labelled one at a time, it scores #n.missouri-lone. These trials have no intervals or stored predictions.

== With labels

Given labels, the feature maps at three depths are pooled with the softmax of the standardised novelty (the _focus_), and a window of fixed size is encoded too (the _zoom_).
Linear discriminant analysis, fitted on the training cameras, classifies both. A photo in which nothing is novel falls back on a _linear probe_: the same
classifier on evenly pooled maps.

We designed this on held-out folds of the training and validation cameras: #n.fold-photos photos from #n.fold-cameras cameras. We compared about 140 candidates, some with
the help of true boxes. About fifteen earlier designs, which gave us the focus and the averaging over time, had been scored on the test cameras.

#stored("aware")[Macro-F1 in percent, and the difference from the fine-tuned model. The causal variant sees only earlier photos.
  `eata` was the best published method on validation.] <aware-table>

With labels, the gain is not established (@aware-table). It is #n.aware-folds points on the folds, but #n.aware-test on the test cameras. It helps #n.aware-helped of those
#n.test-cameras cameras, and without the one that gains most the difference is #n.aware-without-best. The folds chose the design, which flatters it there. The frozen encoder is also a poorer
start on the test cameras: against a linear probe on that encoder, the gain is #n.aware-over-probe. A camera that moves between photos removes the
whole gain (@aware-parts), and with 25 of a test camera's photos or fewer the method scores below the fine-tuned model (@few).

A better encoder is worth more than any published adaptation. On the folds, a linear probe on frozen DINOv2-B scores
#n.dino-probe macro-F1, against #n.folds-source for our fine-tuned ResNet-18, and `camera-aware` raises that to #n.dino-aware. We did not score
this encoder on the test cameras.

= Four related papers <related>

We had the student report in full, but only a project page, an article, a poster and slides for these four. Our models and data are smaller than
theirs. So a verdict says whether a claim carries over to our setting, and not whether its authors measured it correctly. @claims gives one
claim from each paper, and @all-claims the rest.

#figure(claims(only: (
  "TTT++ loses accuracy",
  "Online TTT beats standard TTT",
  "The new loss beats CoTTA at noise of variance 0.03",
  "MAST: a gain in fog, offline",
  "Learnt weights beat the mean: ResNet-18",
)), kind: table, caption: [A main claim of each paper, in points of accuracy or J&F. Plus means better. Published figures are quoted; a dash marks one that our source does not print.]) <claims>

*Test-time training* @sun. On corrupted CIFAR-10, with a GroupNorm model, online TTT gains #n.cifar-ttt-online points. Standard TTT gains
#n.cifar-ttt on a sample of #n.ttt-photos images. Online TTT slightly harms clean images, which its paper does not find. Our learning rate was tuned
on corrupted images alone, and is three times theirs.

*A stream that never resets.* CoTTA @cotta lets a student learn the answers $q$ of a slowly moving teacher, averaged over
augmented views. A noise-robust variant @noise changes the student's loss. We could not obtain that paper's formulas, and its
released code computes something else, so we reconstructed the loss from an article about it:
$ L = e^(-10 H(q) slash ln C) (sum_c q_c sum_(k=1)^2 (1 - p_c)^k / k + 0.01 "CE"("softmax"(1 - v), "softmax"(-z))). $
Here $z$ are the student's logits, $C$ counts the classes, and $v_c$ is the share of views that vote for class $c$. The three
parts weigh photos by their uncertainty, cut cross-entropy to two terms of its Taylor series, and teach what a photo is _not_.

On corrupted CIFAR-10, CoTTA gains #n.cotta points, and #n.cotta-noisy with added noise of variance 0.03 (@streams). Its teacher
contributes only #n.teacher of the latter; batch statistics and averaging do the rest. Our reconstruction leads CoTTA there by
#n.duel, but tuning gave the two teachers different momenta, so the lead may not be the loss's. Nor does it last: after four passes its accuracy has changed by #n.drift.
The released loss differs from our reconstruction by #n.released. On the night cameras without noise, CoTTA changes accuracy by #n.cotta-night.

*Weighting views.* Test-time augmentation averages the logits $A_(j c)$ of several views $j$.
Shanmugam et al. @shanmugam learn a weight for each view, or $sum_j theta_(j c) A_(j c)$ with one for each view and class,
from held-out labels. On #n.flowers-photos test photos of Flowers-102 @flowers, our learnt rule differs from the plain mean by
#n.learned points, where theirs gains #n.quoted-learned (@views). The weight for each view alone (AugTTA) differs from the mean by #n.aug. We have one split, and #n.flowers-labels labels to fit on, about a third of
theirs. With an _expanded_ set of views, such as rotations and changes of colour, many of which are harmful, learning does gain #n.learned-expanded. On the night cameras
the mean of 30 crops beats the centre crop by #n.night-views points of accuracy, but differs from the whole photo by only
#n.night-views-whole of macro-F1.

*Tracking in video.* Azimi et al. @azimi adapt two self-supervised trackers, VideoWalk @videowalk and MAST @mast, to
each test video: _offline_ on all of it, or _online_ on its first half, before tracking the second. J&F is the mean of a mask's overlap with the
truth and the agreement of their outlines. We train small versions of both on eight videos of DAVIS 2017 @davis, tune on two and score six, at half the
usual resolution. They reach #n.videowalk and #n.mast J&F, against #n.copy for copying the first mask. Fog costs MAST
#n.mast-lost points, and adaptation wins back #n.mast-won (@tracking). Six videos establish no gain for VideoWalk. This is a weak test of that paper:
VideoWalk scored lower after our training than before it, though not clearly so, and our corruptions cost very different amounts from theirs. Fog costs our VideoWalk almost nothing.

= Limits

- *This is not iWildCam.* The Caltech sample is small, grey and taken at night. It has #n.species species and no empty frames, where
  iWildCam has 182 classes with a long tail.
- *The published methods were run on one weak model,* with BatchNorm. A stronger model, or one with LayerNorm, may respond differently.
- *Ten test cameras* cannot show a gain of less than about three to five points, and six videos show still less. Missouri's cameras mostly have one burst each.
- *The test cameras are not untouched,* as @aware says. No setting was tuned on them, but two parts of our method came from designs that had been scored on them.
- *Tuning was narrow*: one setting, four values, and few validation cameras. Several winners lie at the edge of their grid (@tuned).
  Batch sizes were not tuned, so the online methods had few steps in which to learn.
- *One seed* stands behind the tuning, the steps of @ladder, the explanations, the folds, and all the runs on CIFAR-10, Flowers-102 and DAVIS. Their
  intervals cover the draw of cameras, images or videos, and not that of training.

= Conclusion

A sound recipe repairs the report's baseline, but TTT++ and
#(int(n.methods) - 1) other published methods still gain nothing that we can detect. Run on one camera, those that match statistics do harm,
probably because a camera also changes which animals appear. Treating the camera as a background is the more promising use of its photos. It clearly helped on one
data set, and needs more cameras on the other.

An ecologist should start from the strongest encoder that can be afforded, and leave it alone unless a method clearly helps on labelled cameras that were held out.
Its confidence needs calibrating on such cameras: that cut the mean gap between confidence and accuracy from
#n.uncalibrated to #n.calibrated points for our trained method. A researcher should test on streams whose class mix differs from the source's,
tune without test labels, and take intervals over cameras and not photos.

#place.flush()

#{
  set text(9pt)
  bibliography("references.bib", title: "References", style: "ieee")
}

#pagebreak()
#counter(heading).update(0)
#set heading(numbering: "A.1", supplement: "Appendix")
#set figure(placement: none)
#show figure: set block(above: 1.3em, below: 1.3em)

= Deviations <deviations>

- *TTT++* has a constant learning rate and far fewer steps. Its source moments come from crops, as in the authors' code, and the target's from whole photos.
  With small animals, that is a mismatch even without a shift. With few source photos, the queue shrinks to a third of them.
  The queue is read before it is written, and both feature spaces share one forward pass.
- *SHOT* adapts our source model, which has no bottleneck, weight normalisation or label smoothing. *SAR* runs on BatchNorm, where its authors prefer other norms.
  *TENT* keeps dropout off. *LAME* uses the nearest-neighbour affinity.
- *TTT* takes 16 copies of an image on CIFAR-10, not 32. On the cameras it takes 8 copies and 3 steps, and BatchNorm is frozen.
- `label-shift` steadies its estimate with pseudo-counts of the source prior, and its calibration with Gaussian priors.
- *CoTTA* averages 8 views, not 32, and keeps its CIFAR threshold of confidence on the infrared photos. The *noise-robust* loss is our reconstruction.
- *Corruptions* come from a library made for larger images, so ours is not the official CIFAR-10-C.
- *VideoWalk* trained for 400 steps, with frozen statistics, a tenth of the authors' learning rate, batches of two and zero padding, on its own grid of patches and with no crop of the frame. *MAST* has no memory stage.

Several details show only in the authors' code, and we have not asked them about any. The TTT++ code scales its contrastive loss by a factor on which its learning
rates depend. The report names a supervised contrastive loss, but its code gives that loss no labels. The released noise-robust loss has a term that is infinite and has no gradient.

= The claims <all-claims>

The table has the claims that we could put as one paired difference with stored scores. It leaves out descriptive ones, and three on video: that training adds
little to batch statistics, that mixing statistics beats replacing them, and that the best method depends on the shift.
Plus always means better. A claimed gain is _supported_ if
our interval lies above zero; where a size was published, it has the _same size_ if the interval holds that, and otherwise the _same direction_.
It is _refuted_ if the interval lies below two points, or below the published gain if that is smaller. A claimed loss is its mirror image.
A claim of no harm is refuted if the interval lies below zero, and otherwise supported if it lies above −2 points. Anything else has _too little data_.
The part of this rule that concerns published sizes and claims of no harm was set after these runs. It judges direction first, so a row can have too little data although its interval excludes the published size, as SHOT's does. 

#show figure.where(kind: table): set block(breakable: false)
#figure(
  claims(),
  kind: table,
  caption: [The five papers' claims, in points of accuracy unless stated. Published figures are quoted; on video, each shift is met with the
    method that did best in the paper.],
)

= The night cameras in detail

#plot("ladder")[From the report's recipe to ours, with the first seed. Each step keeps the changes above it. The first four
  change the source model and the last four the adaptation.] <ladder>

#stored("cameras")[Every test camera, from the most mixed to the most dominated by one class. Shares and accuracies are in
  percent, per camera, over three seeds. The last column is a change in accuracy.] <cameras>

#stored("tuned", words: 3)[The values tried on the validation cameras, and the winner under each protocol. A star marks a winner
  at the edge of its grid.] <tuned>

#stored("parts")[The parts of pooled TTT++ at its tuned learning rate, with the first seed, in percent.] <parts>

#stored("pretext")[The contrastive loss alone, per camera, at a learning rate of 0.001. Each policy of views has its own source
  model. SimCLR's views keep at least 20% of the area and the gentle ones 60%. Few test photos share a burst, so the last row
  changes almost no pair.] <pretext>

#stored("aware_parts", words: 2)[`camera-aware` on the held-out folds: without each part, with more computation, and under
  simulated faults: all times equal, a random framing for each photo, and one photo repeated in four bursts of five.] <aware-parts>

#plot("few_photos")[The gain of `camera-aware` with labels over the fine-tuned model of the first seed, as it sees more of each camera.] <few>

= The other benchmarks in detail

#plot("streams")[Accuracy on one stream that never resets, with one seed. The dotted line is the accuracy of always naming the commonest class.
  On the night photos, added noise leaves no method above it.] <streams>

#stored("views", words: 2)[Accuracy on Flowers-102 in percent, by the rule that combines the views. `max` trusts the view with the largest logit, and `gps` is the mean of three
  views chosen greedily.] <views>

#stored("corruptions")[Error on CIFAR-10 in percent, at the last step. The quoted row is a ResNet-50 on the official snow at level
  5, stopped on test error, from the TTT++ repository.] <corruptions-table>

#stored("tracking", words: 2)[Offline J&F in percent, and each method's difference in points. The published figures, from 30
  videos, are quoted in brackets.] <tracking>

= Reproducing this paper

The repository holds the per-photo predictions. `make paper` computes this paper's results from those records, with no data and
no model. `ttt-study run --profile NAME` runs the study's experiments, for the profiles `cct-night`, `missouri`, `cifar10`, `flowers102` and `davis`.
Every stored run used one core of an AMD processor.

Only @names comes from the present code and profiles, which now cross-validate over all the cameras and hold further methods and experiments that we have not yet run.
The other stored runs are older, and rounded their input pixels to bfloat16, which changes about three predictions in a hundred on dark photos.
To measure what that matters, we trained the first seed's models again without the rounding and repeated the main rows (@spot). The largest difference is #n.spot-largest points, where the
source model's seeds have a standard deviation of #n.seed-sd. On DAVIS each video counts once here.

#stored("spot_check", words: 5)[Stored scores of the first seed, and the same rows repeated from scratch, in
  percent. The last column is the standard deviation of the three stored seeds, where there are three.] <spot>

#stored("speed")[Photos a second on two cores with bfloat16, against the same algorithms in plain float32 PyTorch. The rows use a
  ResNet-50 at 224 pixels, except `comparison`, which trains, tunes and tests five methods with a ResNet-18. Only in that row does ours
  pay for decoding its photos into a cache; the stock code decodes them in every pass. `make bench` repeats the table.]
